"""Takes nodes out of service, changes them and gives them back. Start at driver.py."""
