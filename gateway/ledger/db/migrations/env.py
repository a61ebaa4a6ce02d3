"""The script that Alembic runs to migrate, inside the transaction that `upgrade` was given."""

from alembic import context

from gateway.ledger.db.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"], version_table=VERSION_TABLE, transactional_ddl=True
)
context.run_migrations()
