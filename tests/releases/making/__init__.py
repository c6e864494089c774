"""Has a release write its samples. Each module says what its sample holds."""
