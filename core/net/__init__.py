"""One HTTP client, with logins, the download cache and remote files."""
