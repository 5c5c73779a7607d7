"""How fast is it: any callable in, plain data out."""
