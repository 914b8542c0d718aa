"""Long statistical validations. Each has a `validate` that gives its part of docs/validation.md."""
