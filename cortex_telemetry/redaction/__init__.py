"""Make an application's values fit to leave the process: copied, masked and limited."""
