package todo;

import static org.junit.Assert.assertEquals;

import org.junit.Test;

public class DueLabelTest {
    private static final long DAY = 86_400_000L;

    @Test
    public void countsWholeDays() {
        assertEquals("Today", DueLabel.of(0, 0, "UTC"));
        assertEquals("In 3 days", DueLabel.of(3 * DAY, 0, "UTC"));
    }

    @Test
    public void lastWeekIsOverdue() {
        assertEquals("Overdue", DueLabel.of(0, 7 * DAY, "UTC"));
    }
}
