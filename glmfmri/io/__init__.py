"""Images, tables and folders of results."""
