"""Decision Transformers, which condition their actions on a target return."""
