"""Statistics on plain arrays. Nothing here knows of models, studies or files."""
