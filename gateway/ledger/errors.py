class LedgerError(Exception):
    """The ledger cannot do what was asked. The message gives the cause and the fix."""


def cause_of(error: BaseException) -> str:
    """The driver's or the system's own words. SQLAlchemy's wrapper would add the statement and a link."""
    original = getattr(error, "orig", None) or error
    return getattr(original, "strerror", None) or str(original) or type(original).__name__
