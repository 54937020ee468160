# Each night, agents take the issues that have the label sandreel, and open pull requests.
#
# Secrets:
#   %CREDENTIAL%: the agent's key.
#   SANDREEL_KEY: what `openssl rand -hex 32` prints. It seals the logs and encrypts the artefact.
#   SANDREEL_GITHUB_TOKEN, optional: a token that may write contents, issues and pull requests.
#     With the workflow's own token, a pull request does not start your CI by itself.
name: Sandreel

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

concurrency: sandreel

permissions:
  actions: read
  checks: read
  statuses: read
  contents: write
  issues: write
  pull-requests: write

jobs:
  night:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - name: Install Sandreel
        env:
          SOURCE: %SOURCE%
        run: pip install "${SOURCE:?Set the variable SANDREEL_SOURCE to the git+https URL of Sandreel}"

      - name: Set up git and the key
        id: key
        env:
          SANDREEL_KEY: ${{ secrets.SANDREEL_KEY }}
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          git config "credential.$GITHUB_SERVER_URL.helper" '!gh auth git-credential'
          python -P -m sandreel.ci key

      # Without it, the agents go on from the pushed drafts and the issues' comments.
      # A fork's pull request could have the same branch name, and upload an old artefact again.
      - name: Restore the last night
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
          SANDREEL_KEY: ${{ secrets.SANDREEL_KEY }}
        run: |
          for run in $(gh run list --workflow sandreel.yml --branch "$GITHUB_REF_NAME" \
            --status completed --limit 10 --json databaseId,event \
            --jq '.[] | select(.event != "pull_request") | .databaseId'); do
            if gh run download "$run" --name sandreel --dir "$RUNNER_TEMP/last/$run" &&
              python -P -m sandreel.ci restore "$RUNNER_TEMP/last/$run/night.enc"; then
              break
            fi
          done

      - name: Build the sandbox
        run: sandreel build-image

      - name: Work on the issues
        # It is stopped in time for its work to be saved.
        run: timeout --signal=INT --kill-after=10m 5h sandreel start
        env:
          GH_TOKEN: ${{ secrets.SANDREEL_GITHUB_TOKEN || github.token }}
          %CREDENTIAL%: ${{ secrets.%CREDENTIAL% }}

      - name: Save the work of crashed runs
        if: always() && steps.key.outcome == 'success'
        run: sandreel gc --logs-older-than 30

      - name: Post the summary
        if: always() && steps.key.outcome == 'success'
        run: sandreel tasks --markdown >>"$GITHUB_STEP_SUMMARY"

      - name: Encrypt the logs and the unlanded work
        id: save
        if: always() && steps.key.outcome == 'success'
        env:
          SANDREEL_KEY: ${{ secrets.SANDREEL_KEY }}
        run: python -P -m sandreel.ci save "$RUNNER_TEMP/night.enc"

      - uses: actions/upload-artifact@v6
        if: always() && steps.save.outcome == 'success'
        with:
          name: sandreel
          path: ${{ runner.temp }}/night.enc
          retention-days: 14
          overwrite: true
