"""The methods that give a learner its reward or its targets, a file each, and what they share."""
