"""Long statistical validations. Each module rewrites its own part of docs/validation.md."""
