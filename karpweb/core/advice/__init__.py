"""What a change of policy, or clearing a blocker, would add to a plan. See docs/advice.md."""
