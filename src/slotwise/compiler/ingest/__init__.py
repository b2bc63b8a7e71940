"""Takes a function as the user wrote it, and leaves one `secret.generic` around its whole body."""
