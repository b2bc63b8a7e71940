"""Takes a function as the user wrote it, and leaves one `secret.generic` around its body, in normal form.

The normal form has only elementwise ops, `gather`, `contract` and `sort`.
"""
