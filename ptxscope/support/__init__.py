"""Users' files, typed TOML and shared phrases."""
