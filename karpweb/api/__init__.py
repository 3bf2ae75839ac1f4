"""What every REST endpoint shares: parsing, paging, errors and the schema."""
