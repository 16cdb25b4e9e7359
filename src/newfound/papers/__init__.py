"""What is particular to the two papers: their tables as recipes, and the public data sets as they are downloaded."""
