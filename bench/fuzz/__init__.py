"""Coverage-guided fuzzing of the parsers: python -m bench.fuzz [TARGET] --seconds N"""
