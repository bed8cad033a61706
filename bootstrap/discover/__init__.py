"""`bootstrap discover`: turns a spreadsheet of BMCs into an inventory."""
