"""The plugin ABI in Python. It knows no backend and no framework."""
