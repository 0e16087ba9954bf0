"""The built-in Python backends. catalog.json lists them, and the native ones too."""
