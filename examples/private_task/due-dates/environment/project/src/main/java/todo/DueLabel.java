package todo;

public final class DueLabel {
    private static final long DAY_MILLIS = 24 * 60 * 60 * 1000L;

    public static String of(long dueMillis, long nowMillis, String zoneId) {
        long days = (dueMillis - nowMillis) / DAY_MILLIS;
        if (days < 0) return "Overdue";
        if (days == 0) return "Today";
        return days == 1 ? "Tomorrow" : "In " + days + " days";
    }
}
