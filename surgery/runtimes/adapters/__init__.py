"""One file a runtime. Each is loaded by its path in a child process, so it imports nothing of surgery.

That process may be Python 3.6.
"""
