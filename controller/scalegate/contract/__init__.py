"""Names and formats that the controller and the autoscaler extension share.

This package ships in the extension's zip, so it uses the standard library only and runs on Python 3.10.
The two halves are upgraded separately: every reader ignores keys that it does not know.
"""
