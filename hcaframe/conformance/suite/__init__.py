"""The kit's tests, one module for each area. Each docstring cites the manual page, rule or hook that it checks."""
