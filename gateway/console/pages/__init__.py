"""One file for each section: it reads what was asked, gathers what to show, and names the template."""
