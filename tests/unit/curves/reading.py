from slipway.curves.collector import CurveCollector


def read(lines, **options):
    collector = CurveCollector(**options)
    for line in lines:
        collector.reader("job-master-0").read(line)
    return collector.result(0)


def values_of(reading):
    return {
        curve.name: [value for stretch in curve.stretches for value in stretch.values]
        for curve in reading.curves
    }


def positions_of(curve):
    return [list(stretch.positions) for stretch in curve.stretches]
