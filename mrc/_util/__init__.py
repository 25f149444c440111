"""Small pure helpers that every layer shares. They import nothing else of mrc."""
