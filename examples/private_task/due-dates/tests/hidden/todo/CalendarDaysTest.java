package todo;

import static org.junit.Assert.assertEquals;

import java.time.LocalDateTime;
import java.time.ZoneId;
import org.junit.Test;

public class CalendarDaysTest {
    private static String label(String due, String now, String zone) {
        return DueLabel.of(millis(due, zone), millis(now, zone), zone);
    }

    private static long millis(String time, String zone) {
        return LocalDateTime.parse(time).atZone(ZoneId.of(zone)).toInstant().toEpochMilli();
    }

    @Test
    public void nextMorningIsTomorrow() {
        assertEquals("Tomorrow", label("2026-05-12T08:00", "2026-05-11T23:00", "Asia/Tokyo"));
    }

    @Test
    public void lastEveningIsOverdue() {
        assertEquals("Overdue", label("2026-05-10T20:00", "2026-05-11T07:00", "America/Chicago"));
    }

    @Test
    public void aShortDayCounts() {
        assertEquals("In 2 days", label("2026-03-30T00:00", "2026-03-28T00:00", "Europe/Berlin"));
    }
}
