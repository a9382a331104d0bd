"""Running plans on a GPU through cuda-python, which is imported only on first use."""
