"""What every layer shares: blocks, errors, the fault policy, threads."""
