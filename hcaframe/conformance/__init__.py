"""The conformance kit: one body of tests for every variant. `hcaframe conform` runs it."""
