"""Other spellings of the hub's ops."""
