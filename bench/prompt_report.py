"""Times a prompt's report and one look of its guard on a SQLite ledger of invented calls.

python bench/prompt_report.py [CALLS]
"""

import sys
import tempfile
import time
from pathlib import Path

from gateway.ledger.database import Database
from gateway.ledger.prompts import observations
from gateway.ledger.prompts.report import PromptQuery, prompt_report
from gateway.model.version import Guard
from gateway.rules.guard import Look, judge
from gateway.rules.rollout import Prompt

PROMPT = Prompt("faq", {}, (("1.1.0", 1000), ("1.0.0", 9000)))
# One call every 50 ms, by 50,000 users.
FILL = """
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?)
INSERT INTO prompt_calls SELECT 'faq', i * 50, 'req_' || i, iif(i % 10, '1.0.0', '1.1.0'), 'u' || (i % 50000), i % 1000,
  1, iif(i % 97, 'ok', 'error'), NULL, 'stop', '{"team":"t' || (i % 7) || '"}', i * 7919 % 3001, i * 31 % 499, 100, 20,
  400000 + i % 1009 FROM n
"""


def look(connection):
    candidate, stable, _ = observations.evidence(connection, PROMPT, "1.1.0", 0)
    return judge(candidate, stable, Guard(), Look(0, 40))


def main(calls):
    with tempfile.TemporaryDirectory() as folder:
        database = Database(Path(folder))
        database.prepare("USD")
        with database.writing(3600) as connection:
            connection.exec_driver_sql(FILL, (calls,))
        now = calls * 0.05
        for name, work in {
            "report": lambda db: prompt_report(db, PROMPT, PromptQuery("faq"), now).to_json(),
            "report by tag": lambda db: prompt_report(db, PROMPT, PromptQuery("faq", tag="team"), now).to_json(),
            "one look": look,
        }.items():
            with database.reading() as connection:
                wall, cpu = time.perf_counter(), time.process_time()
                work(connection)
                print(f"{name}: {time.perf_counter() - wall:.2f} s, of which CPU {time.process_time() - cpu:.2f} s")
        database.close()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
