from tests.support.processes import run_script


def test_records_carry_the_current_ids_and_extra_still_wins(tmp_path):
    source = """
        import logging, sys
        import cortex_telemetry as ct

        logging.basicConfig(stream=sys.stdout, format="%(funcName)s|%(trace_id)s|%(span_id)s")
        ct.configure(backend=ct.Backend())
        ct.instrument_logging()
        ct.instrument_logging()
        logging.warning("outside")
        with ct.span("work") as span:
            logging.getLogger("library").warning("inside")
            logging.warning("own", extra={"trace_id": "mine"})
        print(span.trace_id, span.span_id)
    """
    *lines, ids = run_script(source, cwd=tmp_path).stdout.splitlines()
    trace_id, span_id = ids.split()
    assert lines == ["<module>||", f"<module>|{trace_id}|{span_id}", f"<module>|mine|{span_id}"]
