name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  claims:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 1200
    env:
      STUDY: ${{ vars.CAUSALCHECK_STUDY || 'gemma2' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: python -m pip install tox
      - name: Run the claims, verify the report, and compare it with the last run
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          # Outside the workspace, which each checkout cleans.
          NIGHTLY_HOME: ${{ runner.tool_cache }}/causalcheck/${{ env.STUDY }}
        run: exec python -m tox -e nightly -- --study "$STUDY"
      - name: Write the job's summary
        if: always() && hashFiles('claims-report/summary.md') != ''
        run: cat claims-report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: claims-report
          path: claims-report/
