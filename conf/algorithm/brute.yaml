name: brute
