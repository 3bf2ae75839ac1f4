"""From what price sources say to one catalog."""
