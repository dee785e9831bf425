"""Starts or resumes one run, drives it and logs it."""
