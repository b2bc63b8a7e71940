"""Import: from a function as the user wrote it to one `secret.generic` around its whole body."""
