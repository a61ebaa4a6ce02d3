"""Where the record of every call is kept, and the reports made from it."""
