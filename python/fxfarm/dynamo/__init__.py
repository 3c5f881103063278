"""What fxfarm adds to Dynamo, through its private interfaces."""
