"""How long `import gazette` and `gazette dev` take."""
