"""Triton kernels for a GPU. In each, a row's bits do not depend on the rows that run beside it."""

OPTIONS = {"enable_fp_fusion": True}
"""Given to the compiler, whose default changes between releases."""
