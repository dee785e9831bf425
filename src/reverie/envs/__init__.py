"""From an environment's name to its first step.

`names` resolves the name, and `source` takes the result. It builds one instance (`making`), tries it (`trial`), and
then hands out instances for a `hosted` pool, or a `native` pool. `tasks` holds the built-in environments.
"""
