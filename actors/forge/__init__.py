"""GitHub, GitLab and Gitea behind one protocol. All of it runs on the host."""
