import asyncio

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from gateway.ledger import migrations, schema
from gateway.ledger.database import FILE_NAME, Database
from gateway.ledger.errors import LedgerError
from gateway.ledger.ledger import Ledger
from tests.ledger.books import finish, outcomes, sql


async def test_the_migrations_build_the_schema_that_the_code_uses(ledger, data_dir):
    database = Database(data_dir)
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    database.close()
    assert migrations.known_revisions()[0] == schema.REVISION


async def test_ledgers_opened_at_the_same_moment_all_work(open_ledger, data_dir):
    for n, ledger in enumerate(await asyncio.gather(*(open_ledger() for _ in range(5)))):
        finish(ledger, f"r{n}")
        await ledger.close()
    assert len(outcomes(data_dir)) == 5


async def test_another_currency_is_refused(ledger, open_ledger):
    with pytest.raises(LedgerError, match=r"kept in USD, but the policy's currency is INR\. Set `currency: USD`"):
        await open_ledger("INR")


async def test_a_newer_releases_ledger_is_refused(ledger, open_ledger, data_dir):
    sql(data_dir, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(LedgerError, match="newer release"):
        await open_ledger()


async def test_a_file_that_is_no_database_is_refused_and_left_as_it_is(open_ledger, data_dir):
    data_dir.mkdir()
    (data_dir / FILE_NAME).write_text("date,cost\n" * 100)
    with pytest.raises(LedgerError, match=r"not a database\. Restore"):
        await open_ledger()
    assert (data_dir / FILE_NAME).read_text() == "date,cost\n" * 100


@pytest.mark.parametrize(("folder", "cause"), [("file", "it is a file"), ("file/data", "Not a directory")])
async def test_an_unusable_data_folder_is_named_with_the_fix(tmp_path, folder, cause):
    (tmp_path / "file").touch()
    with pytest.raises(LedgerError, match=f"{folder}: {cause}.*--data-dir"):
        await Ledger(tmp_path / folder, "USD").open()


async def test_the_folders_name_is_not_read_as_a_url(tmp_path):
    data_dir = tmp_path / "100% खर्च?mode=ro#x"
    ledger = Ledger(data_dir, "USD")
    await ledger.open()
    finish(ledger, "a")
    await ledger.close()
    assert outcomes(data_dir) == {"a": "ok"}
