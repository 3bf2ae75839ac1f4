"""What every REST endpoint shares: routing, parsing, paging, errors and the schema."""
