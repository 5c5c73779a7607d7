"""The wording of build errors: what the compiler found, at whose line, and what a Python programmer may have meant."""
