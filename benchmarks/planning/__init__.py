"""What the planner's benchmark needs: clusters, a checker and a baseline. None uses the product."""
