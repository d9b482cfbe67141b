"""Bad and odd calls of every operator, made from its spec's samples. See test_odd_input.py."""
