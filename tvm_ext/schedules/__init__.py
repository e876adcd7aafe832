"""How to run it: schedule rules in dlight's protocol."""
