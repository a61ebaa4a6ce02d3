import pickle
import subprocess
import sys
from operator import methodcaller

import psutil

from gateway.ledger.sqlite import FILE_NAME
from tests.support.gateway import wait_for

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


def test_a_report_under_way_ends_when_its_worker_is_gone(gateway):
    job = (gateway.data_dir, None, 60, methodcaller("exec_driver_sql", ENDLESS), (), {})
    command = [sys.executable, "-m", "gateway.console.reports.analyst"]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as analyst:
        try:
            analyst.stdin.write(pickle.dumps(job))
            analyst.stdin.flush()
            wait_for(lambda: any(file.path.endswith(FILE_NAME) for file in analyst.open_files()))
            analyst.stdin.close()
            assert analyst.wait(10) == 0
        finally:
            if analyst.poll() is None:
                analyst.kill()
